package store

import (
	"context"
	"errors"
	"time"
)

// A Tail is the part of a transaction that runs in the background.
type Tail struct {
	ended chan struct{}
	err   error
}

// Wait returns nil once the transaction has committed.
func (t *Tail) Wait() error {
	<-t.ended
	return t.err
}

// Commits reports whether the transaction commits within some time.
func (t *Tail) Commits(within time.Duration) bool {
	select {
	case <-t.ended:
		return t.err == nil
	case <-time.After(within):
		return false
	}
}

// Split calls head in a transaction, and unless that fails, goes on with tail in the
// background. It repeats neither. The caller must wait for the Tail in any case.
func (db *DB) Split(ctx context.Context, head, tail func(*Tx) error) (t *Tail, err error) {
	t = &Tail{ended: make(chan struct{})}
	begun, headed := make(chan *Tx), make(chan error, 1)
	go func() {
		defer close(t.ended)
		t.err = db.Run(ctx, Options{Once: true}, func(tx *Tx) error {
			// Preparing takes a connection, which another Tail may hold until this one ends.
			defer func() { tx.unprepared = nil }()
			begun <- tx
			if err := <-headed; err != nil {
				return err
			}
			return tail(tx)
		})
	}()
	select {
	case tx := <-begun:
		err = errors.New("panicked")
		defer func() { headed <- err }()
		return t, head(tx)
	case <-t.ended:
		return t, t.err
	}
}
