package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"sync"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	pb "github.com/nerite-server/nerite/proto/inference"
)

// clientsPerConnection is how many share a channel in Triton's C++ client, by default.
const clientsPerConnection = 6

const (
	defaultWindow = 65535
	defaultFrame  = 16384
	// largestFrame is what gRPC's C library allows its peer, and with it Triton's own clients.
	largestFrame = 4 << 20
)

type grpcClients []*connection

// A connection is as much of an HTTP/2 client as calls with one request message need.
type connection struct {
	in      *bufio.Reader
	decoder *hpack.Decoder
	fields  []hpack.HeaderField

	mu       sync.Mutex // Guards the fields below.
	out      *bufio.Writer
	framer   *http2.Framer
	encoder  *hpack.Encoder
	block    bytes.Buffer
	streams  map[uint32]*stream
	sending  []*stream // Those with data left, oldest first.
	nextID   uint32
	received int // Since the connection's window was last opened.
	// These bound what may be sent.
	window, streamWindow, frame int
}

type stream struct {
	*call
	id              uint32
	unsent          []byte
	sent, credit    int
	status, message string
}

func dialGRPC(o *options) (transport, error) {
	method := pb.GRPCInferenceService_ModelInfer_FullMethodName
	if o.protocol == "stream" {
		method = pb.GRPCInferenceService_ModelStreamInfer_FullMethodName
	}
	fields := []hpack.HeaderField{
		{Name: ":method", Value: "POST"}, {Name: ":scheme", Value: "http"}, {Name: ":path", Value: method},
		{Name: ":authority", Value: "localhost"}, {Name: "content-type", Value: "application/grpc"}, {Name: "te", Value: "trailers"},
	}
	if o.deadline > 0 {
		fields = append(fields, hpack.HeaderField{Name: "grpc-timeout", Value: fmt.Sprintf("%dm", o.deadline.Milliseconds())})
	}
	var clients grpcClients
	for len(clients)*clientsPerConnection < o.clients {
		socket, err := net.Dial("tcp", o.address)
		if err != nil {
			return nil, err
		}
		c := &connection{
			in: bufio.NewReaderSize(socket, 128<<10), out: bufio.NewWriterSize(socket, 128<<10), decoder: hpack.NewDecoder(4096, nil),
			fields: fields, streams: map[uint32]*stream{}, nextID: 1, window: defaultWindow, streamWindow: defaultWindow, frame: defaultFrame,
		}
		c.framer, c.encoder = http2.NewFramer(c.out, c.in), hpack.NewEncoder(&c.block)
		_, err = c.out.WriteString(http2.ClientPreface)
		if err := errors.Join(err,
			c.framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: math.MaxInt32},
				http2.Setting{ID: http2.SettingMaxFrameSize, Val: largestFrame}),
			c.framer.WriteWindowUpdate(0, math.MaxInt32-defaultWindow), c.out.Flush()); err != nil {
			return nil, err
		}
		go c.listen()
		clients = append(clients, c)
	}
	return clients, nil
}

func (g grpcClients) start(client int, call *call) {
	c := g[client/clientsPerConnection]
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open(&stream{call: call})
	check(c.flush())
}

// open and the other writes leave their errors to the buffer, which keeps them for flush.
func (c *connection) open(s *stream) {
	*s = stream{call: s.call, id: c.nextID, unsent: s.request}
	c.nextID += 2
	c.streams[s.id], c.sending = s, append(c.sending, s)
	c.block.Reset()
	for _, field := range c.fields {
		_ = c.encoder.WriteField(field)
	}
	_ = c.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: s.id, BlockFragment: c.block.Bytes(), EndHeaders: true})
	c.sendData()
}

// sendData writes frames itself, because the framer would copy them once more.
func (c *connection) sendData() {
	c.sending = slices.DeleteFunc(c.sending, func(s *stream) bool {
		for {
			n := min(len(s.unsent), c.frame, c.window, c.streamWindow+s.credit-s.sent)
			if n <= 0 {
				return len(s.unsent) == 0
			}
			var flags http2.Flags
			if n == len(s.unsent) {
				flags = http2.FlagDataEndStream
			}
			head := append(c.out.AvailableBuffer(), byte(n>>16), byte(n>>8), byte(n), byte(http2.FrameData), byte(flags))
			_, _ = c.out.Write(binary.BigEndian.AppendUint32(head, s.id))
			_, _ = c.out.Write(s.unsent[:n])
			s.unsent, s.sent, c.window = s.unsent[n:], s.sent+n, c.window-n
		}
	})
}

func (c *connection) flush() error {
	c.sendData()
	return c.out.Flush()
}

// listen fails the open calls when the connection ends.
func (c *connection) listen() {
	var err error
	for err == nil {
		err = c.read()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.streams {
		c.end(s, err)
	}
}

// read handles one frame, and sends what is due before it would wait for another.
func (c *connection) read() error {
	header, err := c.framer.ReadFrameHeader()
	if err != nil {
		return fmt.Errorf("reading from the server: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.streams[header.StreamID]; s != nil && header.Type == http2.FrameData && !header.Flags.Has(http2.FlagDataPadded) {
		start, n := len(s.body), int(header.Length)
		s.body = slices.Grow(s.body, n)[:start+n]
		_, err = io.ReadFull(c.in, s.body[start:])
		if c.received += n; c.received > math.MaxInt32/2 {
			_ = c.framer.WriteWindowUpdate(0, uint32(c.received))
			c.received = 0
		}
	} else {
		err = c.control(header, s)
	}
	if err == nil && c.in.Buffered() == 0 {
		err = c.flush()
	}
	return err
}

func (c *connection) control(header http2.FrameHeader, s *stream) error {
	frame, err := c.framer.ReadFrameForHeader(header)
	switch f := frame.(type) {
	case *http2.HeadersFrame:
		return c.headers(f, s)
	case *http2.RSTStreamFrame:
		if s != nil {
			c.end(s, fmt.Errorf("%w: the stream was reset with %v", errLost, f.ErrCode))
		}
	case *http2.WindowUpdateFrame:
		if f.StreamID == 0 {
			c.window += int(f.Increment)
		} else if s != nil {
			s.credit += int(f.Increment)
		}
	case *http2.SettingsFrame:
		if size, ok := f.Value(http2.SettingInitialWindowSize); ok {
			c.streamWindow = int(size)
		}
		if size, ok := f.Value(http2.SettingMaxFrameSize); ok {
			c.frame = int(size)
		}
		if !f.IsAck() {
			return c.framer.WriteSettingsAck()
		}
	case *http2.PingFrame:
		if !f.IsAck() {
			return c.framer.WritePing(true, f.Data)
		}
	case *http2.GoAwayFrame:
		return fmt.Errorf("the server ended the connection with %v: %s", f.ErrCode, f.DebugData())
	}
	return err
}

func (c *connection) headers(f *http2.HeadersFrame, s *stream) error {
	c.decoder.SetEmitFunc(func(field hpack.HeaderField) {
		if s != nil && field.Name == "grpc-status" {
			s.status = field.Value
		} else if s != nil && field.Name == "grpc-message" {
			s.message = field.Value
		}
	})
	if _, err := c.decoder.Write(f.HeaderBlockFragment()); err != nil {
		return err
	}
	if s != nil && f.StreamEnded() {
		switch s.status {
		case "0":
			c.end(s, nil)
		case "1", "4", "14": // Cancelled, deadline exceeded, unavailable.
			c.end(s, fmt.Errorf("%w: %s", errLost, s.message))
		default:
			c.end(s, fmt.Errorf("status %s: %s", s.status, s.message))
		}
	}
	return c.decoder.Close()
}

func (c *connection) end(s *stream, err error) {
	delete(c.streams, s.id)
	c.sending = slices.DeleteFunc(c.sending, func(other *stream) bool { return other == s })
	if s.round.finish(s.call, err) {
		c.open(s)
	}
}
