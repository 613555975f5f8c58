package s3

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// A location is a folder in a bucket. Its prefix is empty or ends in a slash.
type location struct {
	host           string
	secure         bool
	bucket, prefix string
}

// parse reads s3://BUCKET/PATH, s3://HOST:PORT/BUCKET/PATH and s3://http[s]://HOST[:PORT]/BUCKET/PATH.
// The endpoint is a URL for the first form, or empty for AWS.
func parse(address, endpoint string) (location, error) {
	rest := strings.TrimPrefix(address, "s3://")
	first, _, _ := strings.Cut(rest, "/")
	switch {
	case first == "":
		return location{}, errors.New("it names no bucket; expected s3://BUCKET/PATH")
	case first == "http:" || first == "https:":
	case strings.Contains(first, ":"):
		rest = "http://" + rest
	case endpoint != "" && !strings.HasPrefix(endpoint, "http://") && !strings.HasPrefix(endpoint, "https://"):
		return location{}, fmt.Errorf("AWS_ENDPOINT_URL is %q; expected http://HOST:PORT or https://HOST:PORT", endpoint)
	default:
		rest = strings.TrimSuffix(cmp.Or(endpoint, "https://s3.amazonaws.com"), "/") + "/" + rest
	}
	scheme, rest, _ := strings.Cut(rest, "://")
	parts := strings.FieldsFunc(rest, func(r rune) bool { return r == '/' })
	if len(parts) < 2 || scheme != "http" && scheme != "https" {
		return location{}, errors.New("expected s3://BUCKET/PATH or s3://[https://]HOST:PORT/BUCKET/PATH")
	}
	if _, err := url.Parse(scheme + "://" + parts[0]); err != nil {
		return location{}, fmt.Errorf("the host is not valid: %w", err)
	}
	return location{parts[0], scheme == "https", parts[1], strings.Join(append(parts[2:], ""), "/")}, nil
}

func connect(where location) (*minio.Client, error) {
	if os.Getenv("TRITON_CLOUD_CREDENTIAL_PATH") != "" {
		return nil, errors.New("TRITON_CLOUD_CREDENTIAL_PATH is not supported; unset it, and set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE")
	}
	providers := []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}
	// Roles of pods and containers are named by variables. Only that of an EC2 instance is looked up.
	role := cmp.Or(os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"), os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"),
		os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI"))
	if role != "" || !strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true") {
		providers = append(providers, &credentials.IAM{})
	}
	return minio.New(where.host, &minio.Options{
		Creds: credentials.NewChainCredentials(providers), Secure: where.secure, MaxRetries: 3,
		Region: cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
	})
}
