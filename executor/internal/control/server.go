package control

import (
	"encoding/json"
	"errors"
	"net"
	"reflect"
	"sync"
	"time"

	"github.com/berth/berth/executor/internal/rundir"
)

// A Server is the executor's end. It holds the present status, and no client
// can hold it up.
type Server struct {
	mu      sync.Mutex
	status  rundir.Status
	changed chan struct{}

	release  func()
	released chan struct{}

	// feed is set once takesInput is closed.
	feed       func(Input) error
	takesInput chan struct{}
}

// Serve answers on listener for the rest of the process's life.
func Serve(listener net.Listener, status rundir.Status) *Server {
	s := &Server{status: status, changed: make(chan struct{}), released: make(chan struct{}), takesInput: make(chan struct{})}
	s.release = sync.OnceFunc(func() { close(s.released) })
	go func() {
		for {
			conn, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				time.Sleep(time.Second) // Out of descriptors, perhaps.
				continue
			}
			go s.serve(conn)
		}
	}()
	return s
}

// Status is the present status.
func (s *Server) Status() rundir.Status {
	status, _ := s.snapshot()
	return status
}

// Update changes the status and tells every client.
func (s *Server) Update(change func(*rundir.Status)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.status
	if change(&s.status); !reflect.DeepEqual(s.status, before) {
		close(s.changed)
		s.changed = make(chan struct{})
	}
}

// Released is closed when a client has called Conn.Release.
func (s *Server) Released() <-chan struct{} { return s.released }

// TakeInput has feed called for each Input, from now on and for those that wait.
func (s *Server) TakeInput(feed func(Input) error) {
	s.feed = feed
	close(s.takesInput)
}

func (s *Server) snapshot() (rundir.Status, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status, s.changed
}

func (s *Server) serve(conn net.Conn) {
	defer conn.Close()
	answers := make(chan *answer)
	go func() {
		defer close(answers)
		s.obey(conn, answers)
	}()
	var fed *answer
	for encoder, open := json.NewEncoder(conn), true; open; {
		status, changed := s.snapshot()
		// If the client has gone, obey finds that out.
		_ = encoder.Encode(report{Status: status, Fed: fed})
		select {
		case <-changed:
			fed = nil
		case fed, open = <-answers:
		}
	}
}

// obey carries out a client's requests until it hangs up.
func (s *Server) obey(conn net.Conn, answers chan<- *answer) {
	for decoder := json.NewDecoder(conn); ; {
		var r request
		if decoder.Decode(&r) != nil {
			return
		}
		if r.Release {
			s.release()
		}
		if r.Input != nil {
			<-s.takesInput
			fed := new(answer)
			if err := s.feed(*r.Input); err != nil {
				fed.Error = err.Error()
			}
			answers <- fed
		}
	}
}
