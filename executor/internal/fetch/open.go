package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"syscall"
)

const maxRedirects = 10

// A body is a source's content.
type body struct {
	io.ReadCloser
	// size is -1 if it is unknown.
	size       int64
	executable bool
}

func (s *Source) open(ctx context.Context) (body, error) {
	if s.URL != "" {
		return get(ctx, s.URL)
	}
	content, err := openFile(s.Path)
	if failure, is := errors.AsType[*fs.PathError](err); is {
		err = failure.Err
	}
	return content, err
}

var errNotPlain = errors.New("it is not a plain file; mount a folder, or fetch an archive of it")

func openFile(path string) (body, error) {
	// Asked first, since merely opening a device can have an effect.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return body{}, errNotPlain
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return body{}, err
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		file.Close()
		return body{}, errNotPlain
	}
	return body{file, info.Size(), info.Mode()&0o100 != 0}, nil
}

func get(ctx context.Context, address string) (body, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return body{}, errors.New(scrub(err.Error()))
	}
	// Otherwise Go would gunzip a .gz that its server calls encoded.
	request.Header.Set("Accept-Encoding", "identity")
	request.Header.Set("User-Agent", "berth")
	response, err := (&http.Client{CheckRedirect: checkRedirect}).Do(request)
	if failure, is := errors.AsType[*url.Error](err); is {
		err = failure.Err
	}
	if err != nil {
		return body{}, errors.New(scrub(err.Error()))
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return body{}, fmt.Errorf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return body{ReadCloser: response.Body, size: response.ContentLength}, nil
}

func checkRedirect(next *http.Request, earlier []*http.Request) error {
	next.Header.Del("Referer") // It has the last URL's query.
	switch {
	case len(earlier) > maxRedirects:
		return fmt.Errorf("it was redirected more than %d times", maxRedirects)
	case earlier[len(earlier)-1].URL.Scheme == "https" && next.URL.Scheme != "https":
		return errors.New("it was redirected from https to a URL that is not; give that one, if you trust it")
	}
	return nil
}
