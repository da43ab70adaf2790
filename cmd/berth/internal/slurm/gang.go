package slurm

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/berth/berth/messages/berthv1"
)

// A job of several nodes is a gang. Its first member runs the script. For a part on another node, srun has
// the daemon start this program in that member. That calls srun back, so a step needs no daemon once it runs.
const (
	// partCommand is the first argument of a step's process on another node.
	partCommand = "slurm-part"
	// linkVariable has the network interface that berth chose on the first node.
	linkVariable = "BERTH_SLURM_LINK"
	// An order is in numbered variables, since the kernel limits the size of each.
	orderVariable, runesPerVariable = "BERTH_SLURM_ORDER_", 16 << 10

	reachLimit        = time.Minute
	maxPendingSignals = 64
	// goOn is sent twice before any real signal: for the part to acquire its resources, and for it to start.
	goOn = syscall.Signal(0)
)

// An order goes by way of the daemons, whose connections are private. Only signals and reports use srun's own.
type order struct {
	Part                    part
	Ending                  ending
	Folder, Address, Secret string
}

// A report says that a part has its resources, or has some of its output, or else its end.
type report struct {
	Stdout, Stderr  []byte
	Acquired, Ended bool
	Code            int
	Failure         string
}

func member(env environment, rank int) string {
	return fmt.Sprintf("%s[%d]", env["BERTH_GANG_ID"], rank)
}

// standBy keeps a member for the job's steps, until the script has ended. Those get their signals from srun.
func (f *front) standBy(ctx context.Context, env environment) error {
	signal.Notify(make(chan os.Signal, 1))
	return persist(func() error {
		_, err := f.daemon.Wait(ctx, member(env, 0))
		return err
	})
}

// persist repeats a call for a while after it first fails: a member may start a moment after another, or a daemon be restarting.
func persist(call func() error) error {
	err := call()
	for failed := time.Now(); err != nil && time.Since(failed) < reachLimit; err = call() {
		time.Sleep(retryPause)
	}
	return err
}

// rank is that of the member on the part's node.
func (p part) rank() int { return slices.Index(p.Env.nodes(), p.Env["SLURMD_NODENAME"]) }

// A remoteRunner is srun's end of the connection to a part on another node. Its tasks' exits come as one.
type remoteRunner struct {
	waits    bool
	signals  chan syscall.Signal
	acquired chan error
}

// enter begins to call the part's node.
func (f *front) enter(ctx context.Context, o order, exits chan<- exit) runner {
	r := remoteRunner{o.Part.waits(), make(chan syscall.Signal, maxPendingSignals), make(chan error, 2)}
	go func() {
		code, err := f.runThere(ctx, o, r)
		if err != nil {
			err = fmt.Errorf("on node %s: %w", o.Part.Env["SLURMD_NODENAME"], err)
		}
		r.acquired <- err
		exits <- exit{code: code, err: err, tasks: o.Part.Count}
	}()
	return r
}

func (r remoteRunner) acquire() error {
	if r.signal(goOn); r.waits {
		return <-r.acquired
	}
	return nil
}

func (r remoteRunner) start() error {
	r.signal(goOn)
	return nil
}

func (r remoteRunner) signal(signal syscall.Signal) {
	select {
	case r.signals <- signal:
	default: // It has ended, and reads no more.
	}
}

func (f *front) runThere(ctx context.Context, o order, r remoteRunner) (code int, err error) {
	conn, err := f.callIn(ctx, o)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	go func() {
		for signal := range r.signals {
			_, _ = conn.Write([]byte{byte(signal)}) // The reports tell of a lost connection.
		}
	}()
	for reports := gob.NewDecoder(conn); ; {
		var told report
		switch err = reports.Decode(&told); {
		case err != nil:
			return 0, fmt.Errorf("the connection to its tasks is lost: %w", err)
		case told.Failure != "":
			return 0, errors.New(told.Failure)
		case told.Acquired:
			r.acquired <- nil
		case told.Ended:
			return told.Code, nil
		case told.Stdout != nil:
			_, err = f.stdout.Write(told.Stdout)
		default:
			_, err = f.stderr.Write(told.Stderr)
		}
		if err != nil {
			return 0, err
		}
	}
}

// callIn returns the connection of a new process that has the order.
func (f *front) callIn(ctx context.Context, o order) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	program, err := os.Executable()
	folder, lost := os.Getwd()
	if err = cmp.Or(err, lost); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", ":0")
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	own, calls := ownEnvironment(), make(chan net.Conn)
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	o.Folder, o.Address, o.Secret = folder, net.JoinHostPort(o.Part.Env.nodes()[own.number("BERTH_NODE_RANK")], port), rand.Text()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go admit(ctx, conn, o.Secret, calls)
		}
	}()
	request := &berthv1.ExecRequest{Task: member(own, o.Part.rank()), Command: []string{program, partCommand}, Env: o.pack(), Detach: true}
	if err := persist(func() error {
		_, err := f.daemon.Exec(ctx, request, nil, func(string, []byte) error { return nil })
		return err
	}); err != nil {
		return nil, err
	}
	select {
	case conn := <-calls:
		return conn, nil
	case <-time.After(reachLimit):
		return nil, fmt.Errorf("it did not call back to %s within %s; the nodes must reach each other on any port", o.Address, reachLimit)
	}
}

// admit offers a connection that has the secret. Only one is taken, though a repeated exec may have made two.
func admit(ctx context.Context, conn net.Conn, secret string, calls chan<- net.Conn) {
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	said := make([]byte, len(secret))
	if _, err := io.ReadFull(conn, said); err == nil && subtle.ConstantTimeCompare(said, []byte(secret)) == 1 && keep() {
		select {
		case calls <- conn:
			return
		case <-ctx.Done():
		}
	}
	_ = conn.Close()
}

func (o order) pack() environment {
	text, _ := json.Marshal(o) // It has only strings and numbers.
	env := environment{}
	for piece := range slices.Chunk([]rune(string(text)), runesPerVariable) {
		env[fmt.Sprint(orderVariable, len(env))] = string(piece)
	}
	return env
}

func unpackOrder(env environment) (o order, err error) {
	var text []byte
	for i := 0; env[fmt.Sprint(orderVariable, i)] != ""; i++ {
		text = append(text, env[fmt.Sprint(orderVariable, i)]...)
	}
	if json.Unmarshal(text, &o) != nil || o.Part.Env == nil || len(o.Part.Command) == 0 {
		err = errors.New(partCommand + " is only for srun to start")
	}
	return o, err
}

// runPart is the other end of a remoteRunner. The tasks are killed if their srun goes away.
func (f *front) runPart(context.Context) error {
	own := ownEnvironment()
	o, err := unpackOrder(own)
	if err != nil {
		return err
	}
	conn, err := net.Dial("tcp", o.Address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err = io.WriteString(conn, o.Secret); err != nil {
		return err
	}
	signals, closed := make(chan os.Signal, len(relayed)), make(chan struct{})
	go func() {
		defer close(closed)
		number := make([]byte, 1)
		for _, err := io.ReadFull(conn, number); err == nil; _, err = io.ReadFull(conn, number) {
			signals <- syscall.Signal(number[0])
		}
		signals <- syscall.SIGKILL
	}()
	reports, last := gob.NewEncoder(conn), report{Ended: true}
	f.name, f.stdout, f.stderr = "srun", reporter{reports, false}, reporter{reports, true}
	o.Part.Env.localize(own)
	if err := f.runOrder(o, reports, signals); !errors.As(err, (*exitError)(&last.Code)) {
		last.Failure = err.Error()
	}
	if err := reports.Encode(last); err != nil {
		return err
	}
	// To close with a signal unread would reset the connection, and lose the last reports.
	for {
		select {
		case <-signals:
		case <-closed:
			return nil
		}
	}
}

// runOrder does each stage when srun says to.
func (f *front) runOrder(o order, reports *gob.Encoder, signals chan os.Signal) error {
	if os.Chdir(o.Folder) != nil {
		return errors.New("cannot enter " + o.Folder + "; run the step in a folder that the nodes share")
	}
	exits, gone := make(chan exit, o.Part.Count), errors.New("srun has gone")
	here := &localRunner{part: o.Part, stdout: f.stdout, stderr: f.stderr, exits: exits}
	if <-signals != goOn {
		return gone
	}
	if err := here.acquire(); err != nil {
		return err
	}
	if reports.Encode(report{Acquired: true}) != nil || <-signals != goOn {
		return gone
	}
	return f.follow([]runner{here}, o.Part.Count, o.Ending, exits, signals)
}

// A reporter is one of a part's two outputs.
type reporter struct {
	to       *gob.Encoder
	isStderr bool
}

func (r reporter) Write(data []byte) (int, error) {
	if r.isStderr {
		return len(data), r.to.Encode(report{Stderr: data})
	}
	return len(data), r.to.Encode(report{Stdout: data})
}

// localize replaces, among the first node's variables, those that describe a node.
func (env environment) localize(own environment) {
	for name, value := range own {
		chosen := strings.HasSuffix(name, "_SOCKET_IFNAME") && strings.TrimPrefix(env[name], "=") == env[linkVariable]
		if chosen || strings.HasPrefix(name, "BERTH_") && !strings.HasPrefix(name, "BERTH_SLURM_") {
			env[name] = value
		}
	}
	describeGPUs(env)
}
