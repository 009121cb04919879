package parallel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		try := func(ctx context.Context, name string) (string, error) {
			switch name {
			case "slow":
				time.Sleep(time.Second)
				return name, nil
			case "hung":
				<-ctx.Done() // The bubble fails if this is never cancelled.
			case "late":
				time.Sleep(time.Second)
			}
			return "", fmt.Errorf("%s: %w", name, io.EOF)
		}
		if got, err := First(context.Background(), []string{"broken", "hung", "slow"}, try); got != "slow" || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
		if _, err := First(t.Context(), []string{"late", "broken"}, try); !errors.Is(err, io.EOF) ||
			err.Error() != "late: EOF; broken: EOF" {
			t.Errorf("got %v", err)
		}
		if _, err := First(t.Context(), nil, try); err == nil {
			t.Error("nothing was tried, and yet it worked")
		}
	})
}

func TestInterruptibleClosesWhatComesTooLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		reader, writer := io.Pipe()
		got, err := WithContext(ctx, func() (*io.PipeWriter, error) {
			time.Sleep(time.Minute)
			return writer, nil
		})
		if got != nil || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, %v", got, err)
		}
		if _, err := reader.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("the late result gives %v", err)
		}
	})
}

func TestStartRunsACallOnceWithoutBeingWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		wait := Start(func() (int, error) {
			calls++
			return calls, io.EOF
		})
		synctest.Wait()
		if calls != 1 {
			t.Errorf("%d calls before the wait", calls)
		}
		if got, err := wait(); got != 1 || !errors.Is(err, io.EOF) {
			t.Errorf("got %d, %v", got, err)
		}
	})
}
