package registry

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/url"
	"sync"
	"syscall"
	"time"
)

const diagnosisLimit = time.Second

// A Fault is why one member of etcd can't be used. Its words are the same each time.
type Fault struct {
	Cause, Remedy string
	// Mute is set if the member has only failed to answer in time.
	Mute bool
}

// Diagnose returns the faults of etcd's members, in order. etcd's own client
// tries again until its time is up, and then tells of nothing but the time.
func Diagnose(ctx context.Context, endpoints []string, security *tls.Config) (faults []Fault) {
	ctx, cancel := context.WithTimeout(ctx, diagnosisLimit)
	defer cancel()
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: security, DisableKeepAlives: true}}
	found := make([]*Fault, len(endpoints))
	var asking sync.WaitGroup
	for i, endpoint := range endpoints {
		asking.Go(func() { found[i] = examine(ctx, client, endpoint) })
	}
	asking.Wait()
	for _, fault := range found {
		if fault != nil {
			faults = append(faults, *fault)
		}
	}
	return faults
}

func examine(ctx context.Context, client *http.Client, endpoint string) *Fault {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, endpoint+"/health", nil)
	if err != nil {
		return &Fault{Cause: err.Error(), Remedy: "correct --etcd"}
	}
	response, err := client.Do(request)
	if err != nil {
		return faultOf(request.URL, err)
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusServiceUnavailable:
		return &Fault{Cause: request.URL.Host + " is out of space, or out of touch with most of etcd's members", Remedy: "read etcd's log"}
	}
	return &Fault{Cause: request.URL.Host + " is not etcd's port for clients", Remedy: "give --etcd the URL in its --advertise-client-urls"}
}

func faultOf(endpoint *url.URL, err error) *Fault {
	at, issue := endpoint.Host, "`berth certs DIR --etcd "+endpoint.Hostname()
	operation, _ := errors.AsType[*net.OpError](err)
	switch {
	case errors.As(err, new(*net.DNSError)):
		return &Fault{Cause: "the name " + endpoint.Hostname() + " can't be looked up", Remedy: "correct --etcd, or give an IP address"}
	case errors.Is(err, syscall.ECONNREFUSED):
		return &Fault{Cause: "nothing listens at " + at, Remedy: "start etcd, or correct --etcd"}
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled), operation != nil && operation.Op == "dial":
		return &Fault{Cause: at + " is silent", Remedy: "check etcd, its machine and the network", Mute: true}
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return &Fault{Cause: at + " has a certificate from another authority than this node's", Remedy: "issue all of a fleet's with `berth certs` in one folder"}
	case errors.As(err, new(x509.HostnameError)):
		return &Fault{Cause: at + " has a certificate for another address", Remedy: "give --etcd that one, or give etcd the folder from " + issue + "`"}
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return &Fault{Cause: at + " has a certificate that is not valid now", Remedy: "check the clock, or replace it with " + issue + " --renew`"}
	case operation != nil && operation.Op == "remote error":
		return &Fault{Cause: at + " refuses this node's certificate", Remedy: "give etcd the fleet's ca.pem as its --trusted-ca-file, and check its clock"}
	}
	return &Fault{Cause: at + " hangs up", Remedy: "check that --etcd has the scheme and port of its --advertise-client-urls, and read etcd's log"}
}
