package render

import (
	"fmt"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/berth/berth/messages/berthv1"
	"github.com/berth/berth/messages/typed"
)

// Images is the table of `berth images`.
func Images(images []*berthv1.Image, now time.Time) string {
	rows := [][]string{{"IMAGE", "ID", "OWNER", "AGE", "SIZE"}}
	for _, image := range images {
		owner := "node"
		if image.GetOwn() {
			owner = "you"
		}
		rows = append(rows, []string{
			image.GetName(), ImageID(image.GetId()), owner,
			typed.FormatAge(now.Sub(image.GetCreatedAt().AsTime())), units.HumanSizeWithPrecision(float64(image.GetSizeBytes()), 3),
		})
	}
	return table(rows)
}

// ImageID is as short as Docker shows it. It also takes the NAME@DIGEST by which an array of a fleet may know its image.
func ImageID(id string) string {
	return fmt.Sprintf("%.12s", id[strings.LastIndexByte(id, ':')+1:])
}
