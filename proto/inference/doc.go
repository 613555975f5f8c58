// Package inference holds the messages of the v2 protocol and of config.pbtxt. `make proto`
// generates it from the .proto files one folder up.
package inference
