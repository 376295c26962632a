// Package fanout shows one source feeding many targets through NATS: batches go
// to a JetStream stream, and targets heal by request and reply. It uses only the
// library's public API, and is meant to be copied.
package fanout

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/replicate/replicate"
)

// Config configures a [Channel]. The zero value works.
type Config struct {
	// Timeout bounds each exchange with the broker, and is how long a batch stays
	// unacknowledged before it is delivered again. Zero is 30 s.
	Timeout time.Duration
	// Logger receives the errors that are retried. Nil is slog's default.
	Logger *slog.Logger
}

// A Channel carries the changes of one source. It is safe for concurrent use.
type Channel struct {
	name    string
	js      jetstream.JetStream
	objects jetstream.ObjectStore
	timeout time.Duration
	log     *slog.Logger
}

const (
	// objectHeader names the object that holds a payload too large for a message.
	objectHeader = "Replicate-Object"
	// toHeader gives a batch's To, so that it can be had without the payload.
	toHeader = "Replicate-To"
	// errorHeader stands in for an answer that the source could not give.
	errorHeader = "Replicate-Error"
	// tooLargeHeader marks that error as [replicate.ErrTooLarge].
	tooLargeHeader = "Replicate-Too-Large"

	// pause separates looks at an idle source, and retries.
	pause = 100 * time.Millisecond
)

func batchSubject(name string) string  { return "replicate." + name + ".batches" }
func answerSubject(name string) string { return "replicate." + name + ".answer" }

// Create makes a channel's stream and bucket, both called name, which may hold
// letters, digits, dashes and underscores. A target may be away for as long as keep.
func Create(ctx context.Context, js jetstream.JetStream, name string, keep time.Duration) error {
	// An object is stored before the message that names it, and must outlive it.
	if _, err := js.CreateOrUpdateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: name, TTL: 2 * keep}); err != nil {
		return err
	}
	_, err := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{batchSubject(name)}, MaxAge: keep})
	return err
}

// Open returns a channel that [Create] has made. The connection should have
// nats.MaxReconnects(-1): once it closes, the channel's loops end.
func Open(ctx context.Context, js jetstream.JetStream, name string, cfg Config) (*Channel, error) {
	objects, err := js.ObjectStore(ctx, name)
	if err != nil {
		return nil, err
	}
	return &Channel{name: name, js: js, objects: objects, timeout: cmp.Or(cfg.Timeout, 30*time.Second), log: cmp.Or(cfg.Logger, slog.Default())}, nil
}

// pack returns a message that holds a payload, or names an object that does. A
// batch is never split, because it must commit whole.
func (c *Channel) pack(ctx context.Context, subject string, payload json.Marshaler) (*nats.Msg, error) {
	data, err := payload.MarshalJSON()
	if err != nil {
		return nil, err
	}
	msg := nats.NewMsg(subject)
	room := c.js.Conn().MaxPayload() / 2 // headers count towards the limit too
	if int64(len(data)) <= room {
		msg.Data = data
		return msg, nil
	}
	meta := jetstream.ObjectMeta{Name: rand.Text(), Opts: &jetstream.ObjectMetaOptions{ChunkSize: uint32(min(room, 128<<10))}}
	msg.Header.Set(objectHeader, meta.Name)
	_, err = c.objects.Put(ctx, meta, bytes.NewReader(data))
	return msg, err
}

// unpack is the inverse of pack.
func (c *Channel) unpack(ctx context.Context, header nats.Header, data []byte, payload json.Unmarshaler) (err error) {
	if name := header.Get(objectHeader); name != "" {
		ctx, cancel := context.WithTimeout(ctx, c.timeout)
		defer cancel()
		if data, err = c.objects.GetBytes(ctx, name); err != nil {
			return err
		}
	}
	return payload.UnmarshalJSON(data)
}

// retry calls work until it succeeds, ctx ends or an error needs a person.
func (c *Channel) retry(ctx context.Context, what string, work func() error) error {
	for wait := pause; ; wait = min(2*wait, c.timeout) {
		err := work()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err == nil || lasting(err) {
			return err
		}
		c.log.WarnContext(ctx, what+" failed; trying again", "channel", c.name, "in", wait, "error", err)
		if err := sleep(ctx, wait); err != nil {
			return err
		}
	}
}

func lasting(err error) bool {
	return errors.As(err, new(*replicate.Conflict)) || errors.As(err, new(*replicate.PositionError)) ||
		errors.Is(err, replicate.ErrReload) || errors.Is(err, replicate.ErrSchemaChanged) || errors.Is(err, replicate.ErrTooLarge) ||
		errors.Is(err, nats.ErrConnectionClosed) || errors.Is(err, jetstream.ErrInvalidConsumerName)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
