package logs

import (
	"os"
	"path/filepath"
	"sync"

	"github.com/fsnotify/fsnotify"
)

// followers are those of this process, which are woken when their logs are written. They share
// one inotify instance, of which the kernel gives all root's programs only 128.
var followers notifier

type notifier struct {
	mu sync.Mutex
	// watcher is nil while nobody listens.
	watcher   *fsnotify.Watcher
	listeners map[string]map[chan struct{}]bool
}

// subscribe returns nil if the folder cannot be watched, as when it does not exist yet.
func (n *notifier) subscribe(dir string) chan struct{} {
	if _, err := os.Stat(dir); err != nil {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.watcher == nil {
		watcher, err := fsnotify.NewWatcher()
		if err != nil {
			return nil
		}
		n.watcher, n.listeners = watcher, map[string]map[chan struct{}]bool{}
		go n.relay(watcher)
	}
	if n.watcher.Add(dir) != nil {
		n.closeIfIdle()
		return nil
	}
	if n.listeners[dir] == nil {
		n.listeners[dir] = map[chan struct{}]bool{}
	}
	written := make(chan struct{}, 1)
	n.listeners[dir][written] = true
	return written
}

func (n *notifier) unsubscribe(dir string, written chan struct{}) {
	if written == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if delete(n.listeners[dir], written); len(n.listeners[dir]) == 0 {
		delete(n.listeners, dir)
		_ = n.watcher.Remove(dir) // The folder may be gone, and its watch with it.
		n.closeIfIdle()
	}
}

func (n *notifier) closeIfIdle() {
	if len(n.listeners) == 0 {
		// Aside, since the kernel takes milliseconds over it.
		go n.watcher.Close() // Nothing can be done about it.
		n.watcher = nil
	}
}

func (n *notifier) relay(watcher *fsnotify.Watcher) {
	go func() {
		for range watcher.Errors { // Polling makes up for a lost event.
		}
	}()
	for event := range watcher.Events {
		n.notify(filepath.Dir(event.Name))
	}
}

func (n *notifier) notify(dir string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for written := range n.listeners[dir] {
		select {
		case written <- struct{}{}:
		default:
		}
	}
}
