package userns

import (
	"fmt"
	"testing"
)

func TestTheLayersOfEitherStoreAreFound(t *testing.T) {
	for _, test := range [][3]string{
		{"/d/rootfs/c", "rw,lowerdir=/c/s/2/fs:/c/s/1/fs,upperdir=/c/s/3/fs,workdir=/c/s/3/work,index=on", "/c/s lowerdir=2/fs:1/fs,upperdir=3/fs,index=off,workdir=3/work-berth"},
		{"/d/rootfs/c", "rw,lowerdir=2/fs:1/fs,upperdir=/c/s/3/fs,workdir=/c/s/3/work", "/c/s lowerdir=2/fs:1/fs,upperdir=3/fs,index=off,workdir=3/work-berth"},
		{"/d/o/c/merged", "rw,lowerdir=/d/o/l/A,upperdir=/d/o/c/diff,workdir=/d/o/c/work,xino=on", "/d/o lowerdir=l/A,upperdir=c/diff,xino=on,index=off,workdir=c/work-berth"},
		{"/d/o/c/merged", "rw,lowerdir=l/A:l/B,upperdir=c/diff,workdir=c/work", "/d/o lowerdir=l/A:l/B,upperdir=c/diff,index=off,workdir=c/work-berth"},
	} {
		home, _, options, err := overlayAt(fmt.Sprintf("1 0 8:1 / / rw - ext4 /dev/a rw\n9 1 0:5 / %s rw shared:4 - overlay overlay %s\n", test[0], test[1]), test[0])
		if got := home + " " + options; got != test[2] || err != nil {
			t.Errorf("%s gave %s, %v", test[1], got, err)
		}
	}
}

func TestAMountsMapHasTheNodesRootAtAFreeID(t *testing.T) {
	m := Map{{HostID: 1000, Size: 1}, {ContainerID: 1, HostID: 2_001_000_001, Size: 65535}, {ContainerID: 65536, HostID: 2_001_065_536, Size: 1}}
	got := m.withRoot()
	if len(got) != 4 || got.Outside(65537) != 0 || len(got.withRoot()) != 4 {
		t.Errorf("got %+v, and then %+v", got, got.withRoot())
	}
}
