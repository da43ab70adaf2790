package render

import "github.com/berth/berth/messages/berthv1"

// Networks is the table of `berth network ls`.
func Networks(networks []*berthv1.Network) string {
	rows := [][]string{{"NETWORK", "SUBNET"}}
	for _, network := range networks {
		rows = append(rows, []string{network.GetName(), network.GetSubnet()})
	}
	return table(rows)
}

// Volumes is the table of `berth volume ls`.
func Volumes(volumes []*berthv1.Volume) string {
	rows := [][]string{{"VOLUME", "PATH"}}
	for _, volume := range volumes {
		rows = append(rows, []string{volume.GetName(), volume.GetPath()})
	}
	return table(rows)
}
