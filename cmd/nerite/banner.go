package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/nerite-server/nerite/internal/example"
	"github.com/nerite-server/nerite/internal/logging"
	"github.com/nerite-server/nerite/internal/version"
	"github.com/nerite-server/nerite/server"
)

// printBanner tells a person where the server is, what it serves and how to try it.
func printBanner(ctx context.Context, out io.Writer, running *server.Server, options *server.Options) {
	addresses := running.Addresses()
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintf(table, "\nNerite %s\n\n", version.Number)
	open := false
	for _, line := range [][3]string{
		{"HTTP", addresses.HTTP, baseURL(addresses.HTTP, options.HTTP)},
		{"gRPC", addresses.GRPC, addresses.GRPC},
		{"Metrics", addresses.Metrics, baseURL(addresses.Metrics, options.Metrics) + "/metrics"},
		{"Console", addresses.HTTP, baseURL(reachable(addresses.HTTP), options.HTTP) + "/ui"},
	} {
		if address, err := netip.ParseAddrPort(line[1]); err == nil {
			fmt.Fprintf(table, "  %s\t%s\n", line[0], line[2])
			open = open || !address.Addr().IsLoopback()
		}
	}
	if open {
		fmt.Fprintln(table, "  Other machines can connect.")
	} else {
		fmt.Fprintln(table, "  Listening on loopback only; --host=0.0.0.0 lets other machines connect.")
	}

	models, _ := running.Models(ctx) // The repositories were read a moment ago.
	fmt.Fprintln(table, "\n  MODEL\tVERSION\tSTATE\tDEVICE\tREASON")
	for _, m := range models {
		reason, _, _ := strings.Cut(m.Reason, "\n") // The log has all of it.
		fmt.Fprintf(table, "  %s\t%s\t%s\t%s\t%s\n", cell(m.Name), cell(m.Version), cmp.Or(m.State, "not loaded"), m.Device, cell(reason))
	}
	if addresses.HTTP != "" {
		fmt.Fprintf(table, "\nTry:\n\n  %s\n\n", curl(ctx, running, models, options))
	}
}

func cell(text string) string { return logging.Text(strings.Join(strings.Fields(text), " "), "") }

// reachable turns the address that stands for every interface into one that can be called.
func reachable(address string) string {
	if parsed, err := netip.ParseAddrPort(address); err == nil && parsed.Addr().IsUnspecified() {
		return fmt.Sprintf("127.0.0.1:%d", parsed.Port())
	}
	return address
}

func baseURL(address string, listener server.Listener) string {
	if listener.TLS != nil {
		return "https://" + address
	}
	return "http://" + address
}

// curl returns a request to the ready model that is surest to take made-up data, or else one for the index.
func curl(ctx context.Context, running *server.Server, models []server.ModelStatus, options *server.Options) string {
	command := "curl "
	if options.Security.TokenFile != "" {
		command += `-H "Authorization: Bearer $TOKEN" `
	}
	base := baseURL(reachable(running.Addresses().HTTP), options.HTTP)
	for _, platforms := range [][]string{{"onnxruntime_onnx"}, {"", "ensemble"}} {
		for _, m := range models {
			if m.State != "READY" {
				continue
			}
			config, err := running.Config(ctx, m.Name)
			if err != nil || !slices.Contains(platforms, config.GetPlatform()) || config.GetModelTransactionPolicy().GetDecoupled() {
				continue
			}
			if request, ok := example.Request(config, 64); ok {
				body, _ := json.Marshal(request) // It holds nothing but text and numbers.
				return command + quote(base+"/v2/models/"+url.PathEscape(m.Name)+"/infer") + " -d " + quote(string(body))
			}
		}
	}
	return command + "-X POST " + quote(base+"/v2/repository/index")
}

var plainWord = regexp.MustCompile(`^[\w%+,./:=@-]+$`)

// quote makes one word for a POSIX shell.
func quote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
