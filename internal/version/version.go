// Package version holds the version of Nerite.
package version

// Number is what the server's metadata, --version and the packages report.
const Number = "0.2.0"
