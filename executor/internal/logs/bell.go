package logs

import (
	"os"
	"path/filepath"
	"sync"

	"github.com/fsnotify/fsnotify"
)

// bell wakes this process's followers when their logs are written. They share
// one inotify instance, of which the kernel gives all root's programs only 128.
var bell ringer

type ringer struct {
	mu sync.Mutex
	// watcher is nil while nobody listens.
	watcher   *fsnotify.Watcher
	listeners map[string]map[chan struct{}]bool
}

// listen returns nil if the folder cannot be watched, as when it does not exist yet.
func (r *ringer) listen(dir string) chan struct{} {
	if _, err := os.Stat(dir); err != nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.watcher == nil {
		watcher, err := fsnotify.NewWatcher()
		if err != nil {
			return nil
		}
		r.watcher, r.listeners = watcher, map[string]map[chan struct{}]bool{}
		go r.relay(watcher)
	}
	if r.watcher.Add(dir) != nil {
		r.closeIfIdle()
		return nil
	}
	if r.listeners[dir] == nil {
		r.listeners[dir] = map[chan struct{}]bool{}
	}
	rung := make(chan struct{}, 1)
	r.listeners[dir][rung] = true
	return rung
}

func (r *ringer) leave(dir string, rung chan struct{}) {
	if rung == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if delete(r.listeners[dir], rung); len(r.listeners[dir]) == 0 {
		delete(r.listeners, dir)
		_ = r.watcher.Remove(dir) // The folder may be gone, and its watch with it.
		r.closeIfIdle()
	}
}

func (r *ringer) closeIfIdle() {
	if len(r.listeners) == 0 {
		// Aside, since the kernel takes milliseconds over it.
		go r.watcher.Close() // Nothing can be done about it.
		r.watcher = nil
	}
}

func (r *ringer) relay(watcher *fsnotify.Watcher) {
	go func() {
		for range watcher.Errors { // Polling makes up for a lost event.
		}
	}()
	for event := range watcher.Events {
		r.ring(filepath.Dir(event.Name))
	}
}

func (r *ringer) ring(dir string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for rung := range r.listeners[dir] {
		select {
		case rung <- struct{}{}:
		default:
		}
	}
}
