package containerizer

import (
	"strings"
	"testing"
)

func TestAFleetsSettingsAreChecked(t *testing.T) {
	etcd := func(urls ...string) func(*Config) { return func(c *Config) { c.Etcd = urls } }
	advertise := func(address string) func(*Config) { return func(c *Config) { c.Advertise = address } }
	for i, c := range []struct {
		change func(*Config)
		want   string
	}{
		{func(c *Config) { *c = Config{} }, ""},
		{etcd("http://127.0.0.2:2379", "http://localhost:2379/", "http://[::1]:2379"), ""},
		{advertise("[fd00::1]:9451"), ""},
		{etcd(), "also needs --etcd;"},
		{func(c *Config) { c.TLSDir, c.NodeName = "", "" }, "also needs --node-name, --tls-dir;"},
		{func(c *Config) { *c = Config{SharedPaths: []string{"/data"}} }, "leave out --shared-path"},
		{func(c *Config) { c.SharedPaths = []string{"data"} }, "not absolute"},
		{func(c *Config) { c.NodeName = "GPU 1" }, "--node-name"},
		{etcd("http://etcd.example:2379"), "must be https"},
		{etcd("http://localhost.example:2379"), "must be https"},
		{etcd("https://etcd.example:2379", "http://127.0.0.1:2379"), "mixes"},
		{etcd("https://me:secret@etcd.example:2379"), "--etcd has a user or password"},
		{etcd("etcd.example:2379"), "not a URL"},
		{etcd("https://etcd.example"), "not a URL"},
		{etcd("https://etcd.example:2379/v3"), "not a URL"},
		{advertise("gpu1"), "not HOST:PORT"},
		{advertise("gpu1:0"), "not HOST:PORT"},
		{advertise("https://gpu1:9451"), "not HOST:PORT"},
		{advertise(":9451"), "names no host"},
		{advertise("0.0.0.0:9451"), "names no host"},
	} {
		config := Config{Etcd: []string{"https://etcd.example:2379"}, NodeName: "gpu1", Advertise: "gpu1:9451", TLSDir: "tls"}
		c.change(&config)
		if err := config.checkFleet(); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("case %d: got %v, want %q", i, err, c.want)
		}
	}
}
