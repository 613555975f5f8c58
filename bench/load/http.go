package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
)

// httpClients have an HTTP/1.1 connection each.
type httpClients []net.Conn

func dialHTTP(o *options) (transport, error) {
	clients := make(httpClients, o.clients)
	for i := range clients {
		var err error
		if clients[i], err = net.Dial("tcp", o.address); err != nil {
			return nil, err
		}
	}
	return clients, nil
}

func (h httpClients) start(client int, c *call) {
	go func() {
		reader := bufio.NewReader(h[client])
		for again := true; again; {
			_, err := h[client].Write(c.request)
			if err == nil {
				err = readResponse(reader, c)
			}
			again = c.round.finish(c, err)
		}
	}()
}

func readResponse(reader *bufio.Reader, c *call) error {
	line, err := reader.ReadSlice('\n')
	ok, length := bytes.HasPrefix(line, []byte("HTTP/1.1 200")), -1
	for ; err == nil && len(line) > 2; line, err = reader.ReadSlice('\n') {
		if name, value, _ := bytes.Cut(line, []byte(":")); bytes.EqualFold(name, []byte("Content-Length")) {
			if length, err = strconv.Atoi(string(bytes.TrimSpace(value))); err != nil {
				return err
			}
		}
	}
	if err != nil {
		return err
	}
	if length < 0 {
		return fmt.Errorf("the answer of model %q has no Content-Length", c.Model)
	}
	c.body = slices.Grow(c.body, length)[:length]
	if _, err = io.ReadFull(reader, c.body); err == nil && !ok {
		return fmt.Errorf("the server refused a request: %s", c.body)
	}
	return err
}
