package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

// lockPath is in /dev/shm because every user can write there and sees the same
// directory: /run/lock is root's on Fedora, and /tmp may be private to a login.
func lockPath(name string) string { return "/dev/shm/virtshift-" + name + ".lock" }

// TryLock implements Host.
func (Local) TryLock(_ context.Context, name string) (*Held, error) {
	path := lockPath(name)
	if runtime.GOOS != "linux" {
		path = filepath.Join(os.TempDir(), filepath.Base(path))
	}
	file, err := lockFile(path)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	release := func() {
		mu.Lock()
		defer mu.Unlock()
		if stillNamed(file, path) {
			_ = os.Remove(path) // Another user's leftover stays, and blocks nobody.
		}
		_ = file.Close()
	}
	// logind empties /dev/shm of a user's files when the user logs out, whoever holds them.
	confirm := func(context.Context) error {
		mu.Lock()
		defer mu.Unlock()
		if stillNamed(file, path) {
			return nil
		}
		again, err := lockFile(path)
		if err != nil {
			return fmt.Errorf("%w: %s was deleted", ErrLockLost, path)
		}
		_ = file.Close()
		file = again
		return nil
	}
	return &Held{Release: release, Confirm: confirm}, nil
}

func lockFile(path string) (*os.File, error) {
	for {
		file, err := openLockFile(path)
		if errors.Is(err, fs.ErrExist) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("locking %s: %w", path, err)
		}
		if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
			_ = file.Close()
			if errors.Is(err, syscall.EWOULDBLOCK) {
				return nil, ErrLocked
			}
			return nil, fmt.Errorf("locking %s: %w", path, err)
		}
		// Holders remove the file, so ours may have lost its name since we opened it.
		if stillNamed(file, path) {
			return file, nil
		}
		_ = file.Close()
	}
}

// openLockFile avoids O_CREAT on an existing file, which fs.protected_regular
// forbids when another user owns it.
func openLockFile(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW, 0)
	if !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	file, err = os.OpenFile(path, os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err == nil {
		_ = file.Chmod(0o444) // The umask may have shut other users out.
	}
	return file, err
}

func stillNamed(file *os.File, path string) bool {
	held, heldErr := file.Stat()
	named, namedErr := os.Lstat(path)
	return heldErr == nil && namedErr == nil && os.SameFile(held, named)
}

// Lock waits for the named lock.
func Lock(ctx context.Context, h Host, name string) (*Held, error) {
	// Each try starts a process on a remote host, so long waits ask less often.
	for delay := 10 * time.Millisecond; ; delay = min(delay*5/4, 250*time.Millisecond) {
		held, err := h.TryLock(ctx, name)
		if !errors.Is(err, ErrLocked) {
			return held, err
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for the lock %s: %w", describeLock(ctx, h, name), context.Cause(ctx))
		case <-time.After(delay):
		}
	}
}

// LockWithin is Lock for a lock that commands hold only for a moment. Any account can hold a lock's file, so the wait is limited.
func LockWithin(ctx context.Context, h Host, name string, limit time.Duration) (*Held, error) {
	waiting, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it is still held after %s; `fuser` on that file shows by whom", limit))
	defer cancel()
	return Lock(waiting, h, name)
}

// describeLock names a lock's file and the file's owner, who is most likely the holder.
func describeLock(ctx context.Context, h Host, name string) string {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	owner, err := h.Run(ctx, Command{Args: []string{"stat", "--format=%U", lockPath(name)}})
	if err != nil {
		return lockPath(name)
	}
	return fmt.Sprintf("%s, which belongs to %s", lockPath(name), strings.TrimSpace(string(owner)))
}

// ClearLocks removes the files that killed holders have left of the locks whose names match. It is only tidying.
func ClearLocks(ctx context.Context, h Host, match func(name string) bool) {
	files, _ := h.ReadDir(ctx, filepath.Dir(lockPath("")))
	for _, file := range files {
		name := strings.TrimSuffix(strings.TrimPrefix(file, "virtshift-"), ".lock")
		if filepath.Base(lockPath(name)) != file || !match(name) {
			continue
		}
		if held, err := h.TryLock(ctx, name); err == nil {
			held.Release()
		}
	}
}
