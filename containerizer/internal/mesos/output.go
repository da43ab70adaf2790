package mesos

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/berth/berth/containerizer/internal/api"
	"github.com/berth/berth/containerizer/taskinfo"
	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

const (
	heartbeatInterval = 30 * time.Second
	// killPatience is how long a call waits for its session's end. The kill goes on without it.
	killPatience = 2 * time.Second
)

// A recordWriter sends ProcessIO messages in RecordIO's framing.
type recordWriter struct {
	w     http.ResponseWriter
	media string
	// open is set once the status has been sent.
	open bool
	mu   sync.Mutex
}

func (r *recordWriter) begin() error {
	if r.w.Header().Set("Content-Type", r.media); r.media == recordIOType {
		r.w.Header().Set("Message-Content-Type", jsonType)
	}
	r.open = true
	return http.NewResponseController(r.w).Flush()
}

func (r *recordWriter) send(message object) error {
	record, err := json.Marshal(message)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, err := fmt.Fprintf(r.w, "%d\n%s", len(record), record); err != nil {
		return err
	}
	return http.NewResponseController(r.w).Flush()
}

// beat sends heartbeats until ctx ends.
func (r *recordWriter) beat(ctx context.Context) {
	heartbeat := object{"type": "HEARTBEAT", "heartbeat": object{"interval": object{"nanoseconds": heartbeatInterval}}}
	for ticks := time.Tick(heartbeatInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			_ = r.send(object{"type": "CONTROL", "control": heartbeat}) // If the caller has left, ctx ends.
		}
	}
}

func (a *Agent) attachOutput(ctx context.Context, c *call, records *recordWriter) error {
	task, err := a.find(ctx, c.fields.ContainerID)
	if err != nil {
		return err
	}
	// Reading nothing brings a refusal while there is still a status to give it.
	nothing := &berthv1.ReadLogsRequest{Task: task.GetId(), Tail: new(uint32)}
	if err := a.Node.Logs(ctx, api.Caller(ctx), nothing, func(*berthv1.ReadLogsResponse) error { return nil }); err != nil {
		return err
	}
	return a.relay(ctx, task, records)
}

// relay sends a task's output, from its beginning to the task's end.
func (a *Agent) relay(ctx context.Context, task *berthv1.Task, records *recordWriter) error {
	if err := records.begin(); err != nil {
		return err
	}
	var beating sync.WaitGroup
	defer beating.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	beating.Go(func() { records.beat(ctx) })
	return a.Node.Logs(ctx, api.Caller(ctx), &berthv1.ReadLogsRequest{Task: task.GetId(), Follow: true}, func(chunk *berthv1.ReadLogsResponse) error {
		stream := "STDERR"
		if chunk.GetStream() == berthv1.StreamStdout {
			stream = "STDOUT"
		}
		return records.send(object{"type": "DATA", "data": object{"type": stream, "data": chunk.GetData()}})
	})
}

func (a *Agent) launchSession(ctx context.Context, c *call, records *recordWriter) error {
	// A caller who leaves now must not take with them the id of what is to be destroyed.
	lasting := context.WithoutCancel(ctx)
	task, err := a.launch(lasting, c, taskinfo.KindSession)
	if err != nil {
		return err
	}
	defer a.endSession(lasting, api.Caller(ctx), task.GetId())
	if err := a.awaitStart(ctx, task); err != nil {
		return err
	}
	return a.relay(ctx, task, records)
}

func (a *Agent) endSession(ctx context.Context, caller messages.Identity, id string) {
	ctx, cancel := context.WithTimeout(ctx, killPatience)
	defer cancel()
	if _, err := a.Node.Stop(ctx, caller, id, new(time.Duration)); err != nil && !isNotFound(err) && ctx.Err() == nil {
		a.Logger.Warn("could not destroy a debug session; it ends with its parent", "task", id, "error", err)
	}
}

func isSession(spec *berthv1.TaskSpec) bool {
	return taskinfo.OriginOf(spec).Kind == taskinfo.KindSession
}
