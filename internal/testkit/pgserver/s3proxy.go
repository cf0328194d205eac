package pgserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"sync/atomic"
	"time"
)

// S3Proxy stands between an S3 server and its clients.
type S3Proxy struct {
	Endpoint    string // by HTTP
	TLSEndpoint string // by HTTPS, with the certificate in CAFile
	CAFile      string

	server   http.Server
	upstream http.Transport
	forward  httputil.ReverseProxy
	delay    atomic.Int64
	faults   atomic.Pointer[func(*http.Request) Fault]
}

// Fault is what goes wrong with one request. The zero value is nothing.
type Fault struct {
	// Status, if set, is the answer, with Body. The server is not asked.
	Status int
	Body   string
	// Cut ends the connection after some bytes of the body. Stall leaves it silent there.
	Cut, Stall bool
	After      int64
}

// SetDelay makes each request wait that long first.
func (p *S3Proxy) SetDelay(d time.Duration) { p.delay.Store(int64(d)) }

// SetFaults has choose see each request, several at once. Nil ends that.
func (p *S3Proxy) SetFaults(choose func(*http.Request) Fault) { p.faults.Store(&choose) }

func startS3Proxy(upstream, caFile string) (*S3Proxy, error) {
	certificate, err := selfSigned(caFile)
	if err != nil {
		return nil, err
	}
	plain, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	secure, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{certificate}})
	if err != nil {
		return nil, errors.Join(err, plain.Close())
	}
	p := &S3Proxy{Endpoint: "http://" + plain.Addr().String(), TLSEndpoint: "https://" + secure.Addr().String(), CAFile: caFile}
	quiet := log.New(io.Discard, "", 0) // broken connections are the purpose here
	p.upstream.MaxIdleConnsPerHost, p.upstream.DisableCompression = 128, true
	// The Host header stays, since it is signed.
	p.forward.Rewrite = func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", upstream }
	p.forward.Transport, p.forward.ErrorLog = &p.upstream, quiet
	p.server.Handler, p.server.ErrorLog = http.HandlerFunc(p.serve), quiet
	go p.server.Serve(plain)
	go p.server.Serve(secure)
	return p, nil
}

func (p *S3Proxy) serve(w http.ResponseWriter, r *http.Request) {
	time.Sleep(time.Duration(p.delay.Load()))
	var fault Fault
	if choose := p.faults.Load(); choose != nil && *choose != nil {
		fault = (*choose)(r)
	}
	switch {
	case fault.Status != 0:
		http.Error(w, fault.Body, fault.Status)
	case fault.Cut || fault.Stall:
		p.forward.ServeHTTP(&brokenAnswer{w, r, fault}, r)
	default:
		p.forward.ServeHTTP(w, r)
	}
}

type brokenAnswer struct {
	http.ResponseWriter
	request *http.Request
	fault   Fault
}

func (b *brokenAnswer) Write(p []byte) (int, error) {
	n, err := b.ResponseWriter.Write(p[:min(int64(len(p)), b.fault.After)])
	if b.fault.After -= int64(n); err != nil || n == len(p) {
		return n, err
	}
	if err = http.NewResponseController(b.ResponseWriter).Flush(); err == nil && b.fault.Stall {
		<-b.request.Context().Done()
	}
	return n, io.ErrShortWrite // at which the proxy drops the connection
}

func (p *S3Proxy) close() {
	p.server.Close()
	p.upstream.CloseIdleConnections()
}

// selfSigned makes a certificate for loopback, and writes it to a file.
func selfSigned(file string) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "127.0.0.1"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(0, 0, 7),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err == nil {
		err = os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o644)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}
