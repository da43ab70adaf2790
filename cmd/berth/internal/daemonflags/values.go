package daemonflags

import (
	"strings"

	"github.com/spf13/pflag"
)

// Values returns each setting as it would be typed. Call it after Config.
func (f *Flags) Values() map[string]string {
	values := map[string]string{}
	f.settings.VisitAll(func(flag *pflag.Flag) {
		if list, isList := flag.Value.(pflag.SliceValue); isList {
			values[flag.Name] = strings.Join(list.GetSlice(), ",")
		} else if !flag.Hidden {
			values[flag.Name] = flag.Value.String()
		}
	})
	// A spelling's own value is unset when the other flag gave the setting.
	values["docker-socket"], values["docker-remove-delay"] = strings.TrimPrefix(values["docker-host"], "unix://"), values["keep-for"]
	delete(values, "no-docker-kill-orphans")
	return values
}
