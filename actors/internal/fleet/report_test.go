package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"testing"

	"github.com/berth/berth/actors/etcdtest"
	"github.com/berth/berth/actors/internal/fleet/registry"
	"github.com/berth/berth/actors/internal/schedule"
	"github.com/berth/berth/gpu"
)

type reportingHost struct {
	host
	gpus []gpu.GPU
}

func (h reportingHost) Report(context.Context) (schedule.Report, error) {
	return schedule.Report{GPUs: h.gpus}, nil
}

func TestTheLeaderLearnsTheGPUsComputeModes(t *testing.T) {
	gpus := []gpu.GPU{{UUID: "a"}, {UUID: "b", ComputeMode: gpu.Exclusive}, {UUID: "c", ComputeMode: gpu.Prohibited}}
	a := &agent{Member: &Member{host: reportingHost{gpus: gpus}}}
	report, scanErr := a.scan(t.Context(), []string{})
	stored, storeErr := json.Marshal(report)
	var node registry.Node
	if err := errors.Join(scanErr, storeErr, json.Unmarshal(stored, &node.Report)); err != nil {
		t.Fatal(err)
	}
	if got := node.Holding(nil).GPUs; !reflect.DeepEqual(got, gpus) {
		t.Errorf("the leader sees %+v", got)
	}
}

func TestAReportThatLandedLateIsReplaced(t *testing.T) {
	t.Parallel()
	m := startMember(t, etcdtest.Start(t), newShakyHost("gpu1", nil))
	defer m.Close()
	check(t, m.Ready(t.Context()))
	a, late := m.agent.Load(), m.Node("gpu1").Report
	late.Fault = "the engine is down"
	check(t, a.session.Report(t.Context(), late))
	if check(t, a.report(t.Context(), false)); m.Node("gpu1").Fault != "" {
		t.Errorf("etcd still has %+v", m.Node("gpu1"))
	}
}
