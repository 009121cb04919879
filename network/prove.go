package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/host"
	"github.com/virtshift/virtshift/internal/poll"
)

const (
	// answerTimeout is what "prompt" means. Resolvers in the guests give up after 5 s.
	answerTimeout = 3 * time.Second
	// reloadTime is how long dnsmasq may take to read a change, of which libvirt only signals it.
	reloadTime = 3 * time.Second
)

// WrongAnswer is a question that the network's dnsmasq did not answer as planned.
type WrongAnswer struct {
	// Type and Name are the question, such as SRV and _etcd-server-ssl._tcp.D.
	Type, Name string
	Want, Got  string
}

func (w *WrongAnswer) Error() string {
	return fmt.Sprintf("DNS record %s %s: want %s, got %s", w.Type, w.Name, w.Want, w.Got)
}

// Prove asks the network's dnsmasq for every record of the plan, and checks that
// AAAA queries and unknown names get empty answers at once. It allows for a
// change that dnsmasq has yet to load. The error is a *WrongAnswer.
func Prove(ctx context.Context, h host.Host, plan cluster.Plan) error {
	giveUp := time.Now().Add(reloadTime)
	return poll.Until(ctx, 20*time.Millisecond, func() (bool, error) {
		err := proveOnce(ctx, h, plan)
		if err != nil && time.Now().Before(giveUp) {
			return false, nil
		}
		return true, err
	})
}

type question struct{ kind, name string }

func proveOnce(ctx context.Context, h host.Host, plan cluster.Plan) error {
	var questions []question
	want := map[question][]string{}
	for _, record := range plan.Records {
		q := question{record.Type, record.Name}
		if want[q] == nil {
			questions = append(questions, q)
			if q.kind == "A" {
				questions = append(questions, question{"AAAA", q.name})
			}
		}
		want[q] = append(want[q], record.Value)
	}
	unknown := question{"A", "virtshift-unknown." + plan.Domain}

	server := dnsClient{host: h, address: net.JoinHostPort(plan.Network.Gateway().String(), "53")}
	defer server.close()
	for _, q := range append(questions, unknown) {
		wrong := &WrongAnswer{Type: q.kind, Name: q.name, Want: describe(want[q])}
		reply, err := server.ask(ctx, q.kind, strings.Replace(q.name, "*", "virtshift-probe", 1))
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			wrong.Got = fmt.Sprintf("no reply from %s (%v)", server.address, err)
		case reply.Rcode != dns.RcodeSuccess && (q != unknown || reply.Rcode != dns.RcodeNameError):
			wrong.Got = dns.RcodeToString[reply.Rcode]
		default:
			wrong.Got = describe(answers(reply))
		}
		if wrong.Got != wrong.Want {
			return wrong
		}
	}
	return nil
}

func describe(values []string) string {
	if len(values) == 0 {
		return "an empty answer"
	}
	return strings.ToLower(strings.Join(slices.Sorted(slices.Values(values)), ", "))
}

// answers writes a reply's values as the plan does, passing over aliases.
func answers(reply *dns.Msg) []string {
	var values []string
	for _, answer := range reply.Answer {
		if header := answer.Header(); header.Rrtype != dns.TypeCNAME {
			values = append(values, strings.TrimSuffix(strings.TrimPrefix(answer.String(), header.String()), "."))
		}
	}
	return values
}

// dnsClient asks over UDP as the guests do, and over TCP when the host is
// reached through SSH.
type dnsClient struct {
	host    host.Host
	address string
	conn    *dns.Conn
	asked   int
}

func (c *dnsClient) ask(ctx context.Context, kind, name string) (*dns.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	// dnsmasq closes a TCP connection after 100 questions.
	if c.asked%100 == 0 {
		c.close()
		conn, err := c.host.Dial(ctx, "udp", c.address)
		if errors.Is(err, errors.ErrUnsupported) {
			conn, err = c.host.Dial(ctx, "tcp", c.address)
		}
		if err != nil {
			return nil, err
		}
		c.conn = &dns.Conn{Conn: conn}
	}
	c.asked++
	conn := c.conn
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	query := new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.StringToType[kind]).SetEdns0(dns.DefaultMsgSize, false)
	client := &dns.Client{Timeout: answerTimeout}
	reply, _, err := client.ExchangeWithConnContext(ctx, query, conn)
	if err == nil && reply.Truncated { // The wildcard of more than about 70 workers.
		tcp, err := c.host.Dial(ctx, "tcp", c.address)
		if err != nil {
			return nil, err
		}
		defer func() { _ = tcp.Close() }()
		reply, _, err = client.ExchangeWithConnContext(ctx, query, &dns.Conn{Conn: tcp})
		return reply, err
	}
	return reply, err
}

func (c *dnsClient) close() {
	if c.conn != nil {
		_ = c.conn.Close()
	}
}
