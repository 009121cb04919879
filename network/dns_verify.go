package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/internal/base/fault"
	"github.com/virtshift/virtshift/internal/base/poll"
	"github.com/virtshift/virtshift/internal/host"
)

const (
	// answerTimeout is how long dnsmasq may take to answer. Resolvers in the guests give up after 5 s.
	answerTimeout = 3 * time.Second
	// reloadTime is how long dnsmasq may take to load a change. libvirt only signals dnsmasq, and does not wait for it.
	reloadTime = 3 * time.Second
	// silenceTime is how long a running dnsmasq may give no answer. If an interface vanishes while dnsmasq lists the interfaces, as
	// happens when a node is forced off, dnsmasq closes its sockets until it lists them again. On a busy host that takes a while.
	silenceTime = time.Minute
	// maxDNSClients stays well below the 20 TCP connections that dnsmasq serves at once, so that guests and other commands get theirs.
	maxDNSClients = 8
)

// errNoAnswer is why a DNS query ends when it gets no reply in time. WrongAnswer's message names the query.
var errNoAnswer = fmt.Errorf("waited %s", answerTimeout)

// WrongAnswer is the error for a query that the network's dnsmasq did not answer as planned.
type WrongAnswer struct {
	// Type and Name are the query, such as SRV and _etcd-server-ssl._tcp.DOMAIN.
	Type, Name string
	Want, Got  string
}

func (w *WrongAnswer) Error() string {
	return fmt.Sprintf("DNS record %s %s: want %s, got %s", w.Type, w.Name, w.Want, w.Got)
}

// The kinds of WrongAnswer that callers tell apart with errors.Is.
var (
	// ErrSilent says that no reply came for a planned record. dnsmasq answers such a query itself, so no upstream server is to blame.
	ErrSilent = errors.New("dnsmasq is silent")
	// ErrOtherValues says that a planned name has records, but not the planned values.
	ErrOtherValues = errors.New("the DNS name has other values than planned")
	// ErrUnplanned says that a query which should get an empty answer got records, an error or no reply.
	ErrUnplanned = errors.New("the DNS name is not planned")
)

// VerifyDNS asks the network's dnsmasq for every record of the plan. It also checks that dnsmasq promptly gives an empty answer for an
// unknown name, and for an address family that a name lacks. It retries while dnsmasq may still be loading a change, or is silent but
// running. A failed check is a *WrongAnswer.
func VerifyDNS(ctx context.Context, h host.Host, plan cluster.Plan) error {
	return verifyDNS(ctx, h, plan, silenceTime)
}

// VerifyDNSOnce is like VerifyDNS, but does not wait for a silent dnsmasq. It is for callers that repeat the check themselves.
func VerifyDNSOnce(ctx context.Context, h host.Host, plan cluster.Plan) error {
	return verifyDNS(ctx, h, plan, 0)
}

func verifyDNS(ctx context.Context, h host.Host, plan cluster.Plan, silenceLimit time.Duration) error {
	began := time.Now()
	giveUp := began.Add(reloadTime)
	return poll.Until(ctx, 20*time.Millisecond, func() (bool, error) {
		err := askEveryRecord(ctx, h, plan)
		if errors.Is(err, ErrSilent) && time.Since(began) < silenceLimit && dnsmasqRuns(ctx, h, plan) {
			giveUp = time.Now().Add(reloadTime)
		}
		if err != nil && time.Now().Before(giveUp) {
			return false, nil
		}
		return true, err
	})
}

type question struct{ kind, name string }

var otherFamily = map[string]string{"A": "AAAA", "AAAA": "A"}

func askEveryRecord(ctx context.Context, h host.Host, plan cluster.Plan) error {
	var questions []question
	want := map[question][]string{}
	for _, record := range plan.Records {
		q := question{record.Type, record.Name}
		switch {
		case slices.Contains(questions, q):
		case record.IsAddress():
			questions = append(questions, q, question{otherFamily[q.kind], q.name})
		default:
			questions = append(questions, q)
		}
		want[q] = append(want[q], record.Value)
	}
	questions = append(questions, unknownName(plan))
	if !h.Remote() {
		return askInTurn(ctx, h, plan, questions, want)
	}

	// Over SSH each query costs a round trip, so several clients share the questions.
	shares := slices.Collect(slices.Chunk(questions, (len(questions)+maxDNSClients-1)/maxDNSClients))
	failures := make([]error, len(shares))
	var clients sync.WaitGroup
	for i, share := range shares {
		clients.Go(func() { failures[i] = askInTurn(ctx, h, plan, share, want) })
	}
	clients.Wait()
	return cmp.Or(failures...)
}

// unknownName is a question about a name that no plan has.
func unknownName(plan cluster.Plan) question {
	return question{"A", "virtshift-unknown." + plan.Domain}
}

// askInTurn asks the questions over one connection, and stops at the first answer that differs from the values in want.
func askInTurn(ctx context.Context, h host.Host, plan cluster.Plan, questions []question, want map[question][]string) error {
	client := NewDialer(h, plan).DNSClient()
	defer client.Close()
	for _, q := range questions {
		wrong := &WrongAnswer{Type: q.kind, Name: q.name, Want: describeValues(want[q])}
		limited, cancel := context.WithTimeoutCause(ctx, answerTimeout, errNoAnswer)
		reply, err := client.Ask(limited, strings.Replace(q.name, "*", "virtshift-probe", 1), dns.StringToType[q.kind])
		cancel()
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			wrong.Got = fmt.Sprintf("no reply from %s:53 (%v)", client.Server, err)
		case reply.Rcode != dns.RcodeSuccess && (q != unknownName(plan) || reply.Rcode != dns.RcodeNameError):
			wrong.Got = dns.RcodeToString[reply.Rcode]
		default:
			wrong.Got = describeValues(answers(reply))
		}
		switch {
		case wrong.Got == wrong.Want:
		case want[q] == nil:
			return fault.Mark(wrong, ErrUnplanned)
		case err != nil:
			return fault.Mark(wrong, ErrSilent)
		case len(answers(reply)) > 0:
			return fault.Mark(wrong, ErrOtherValues)
		default:
			return wrong
		}
	}
	return nil
}

func describeValues(values []string) string {
	if len(values) == 0 {
		return "an empty answer"
	}
	return strings.ToLower(strings.Join(slices.Sorted(slices.Values(values)), ", "))
}

// answers returns a reply's values in the format of the plan's records, leaving out CNAMEs.
func answers(reply *dns.Msg) []string {
	var values []string
	for _, answer := range reply.Answer {
		if header := answer.Header(); header.Rrtype != dns.TypeCNAME {
			values = append(values, strings.TrimSuffix(strings.TrimPrefix(answer.String(), header.String()), "."))
		}
	}
	return values
}
