package docker

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/berth/berth/messages"
	"github.com/berth/berth/messages/berthv1"
)

// A fakeAPI has these tasks, and finds one by a prefix of its id, whoever it belongs to.
type fakeAPI struct {
	berthv1.UnimplementedBerthServiceHandler
	tasks []*berthv1.Task
}

func (f fakeAPI) GetTask(_ context.Context, request *berthv1.GetTaskRequest) (*berthv1.GetTaskResponse, error) {
	found := keep(f.tasks, func(task *berthv1.Task) bool { return strings.HasPrefix(task.GetId(), request.GetTask()) })
	if len(found) != 1 {
		return nil, connect.NewError(connect.CodeInvalidArgument, nil)
	}
	return &berthv1.GetTaskResponse{Task: found[0]}, nil
}

func (f fakeAPI) ListTasks(_ context.Context, _ *berthv1.ListTasksRequest, stream *connect.ServerStream[berthv1.ListTasksResponse]) error {
	return stream.Send(&berthv1.ListTasksResponse{Tasks: f.tasks})
}

// wantAnswer makes a GET as uid 1.
func (f fakeAPI) wantAnswer(t *testing.T, path string, status int, part string) {
	t.Helper()
	_, handler := berthv1.NewBerthServiceHandler(f)
	server := httptest.NewServer(handler)
	defer server.Close()
	answer := httptest.NewRecorder()
	New(Config{
		API: berthv1.NewBerthServiceClient(server.Client(), server.URL), Caller: func(context.Context) messages.Identity { return messages.Identity{UID: 1} },
	}).ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
	if body := answer.Body.String(); answer.Code != status || !json.Valid([]byte(body)) || !strings.Contains(body, part) {
		t.Errorf("%s gave %d %s, want %d with %s", path, answer.Code, body, status, part)
	}
}

func TestOthersIDsMakeNoPrefixAmbiguous(t *testing.T) {
	var api fakeAPI
	for id, uid := range map[string]uint32{"db1": 2, "db2": 2, "a1": 1, "a2": 2, "c1": 1, "c2": 1} {
		api.tasks = append(api.tasks, &berthv1.Task{Id: id, Uid: uid, State: berthv1.TaskRunning, Spec: &berthv1.TaskSpec{}})
	}
	api.wantAnswer(t, "/containers/db/json", http.StatusNotFound, "No such container: db")
	api.wantAnswer(t, "/containers/a/json", http.StatusOK, `"Id":"a1"`)
	api.wantAnswer(t, "/containers/c/json", http.StatusBadRequest, "")
}

// Without an address, `docker ps` hides the port, and `docker port` prints no host.
func TestAPublishedPortHasAnAddress(t *testing.T) {
	ports := []*berthv1.Port{{HostPort: 8080, ContainerPort: 80}}
	api := fakeAPI{tasks: []*berthv1.Task{{Id: "a", Uid: 1, State: berthv1.TaskRunning, Spec: &berthv1.TaskSpec{}, Ports: ports}}}
	api.wantAnswer(t, "/containers/json", http.StatusOK, `"IP":"0.0.0.0"`)
	api.wantAnswer(t, "/containers/a/json", http.StatusOK, `"80/tcp":[{"HostIp":"0.0.0.0","HostPort":"8080"}]`)
}

func TestAMountIsFoundByItsVolumeOrItsTarget(t *testing.T) {
	spec := &berthv1.TaskSpec{Mounts: []*berthv1.Mount{{Source: "data", Target: "/d"}}}
	api := fakeAPI{tasks: []*berthv1.Task{{Id: "a", Uid: 1, State: berthv1.TaskRunning, Spec: spec}}}
	for value, want := range map[string]string{"data": `"Id":"a"`, "/d": `"Id":"a"`, "other": "[]"} {
		api.wantAnswer(t, `/containers/json?filters={"volume":["`+value+`"]}`, http.StatusOK, want)
	}
}
