package fanout

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/replicate/replicate"
)

// Serve answers the targets' requests, one at a time, until the subscription is
// ended. Several servers share the work.
func (c *Channel) Serve(ctx context.Context, src *replicate.Source) (*nats.Subscription, error) {
	return c.js.Conn().QueueSubscribe(answerSubject(c.name), "source", func(request *nats.Msg) {
		reply, err := c.answer(ctx, src, request)
		if err != nil {
			reply = nats.NewMsg(request.Reply)
			reply.Header.Set(errorHeader, fmt.Sprintf("%.500q", err))
			if errors.Is(err, replicate.ErrTooLarge) {
				reply.Header.Set(tooLargeHeader, "true")
			}
		}
		if err := request.RespondMsg(reply); err != nil {
			c.log.WarnContext(ctx, "replying failed", "channel", c.name, "error", err)
		}
	})
}

func (c *Channel) answer(ctx context.Context, src *replicate.Source, msg *nats.Msg) (*nats.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	var request replicate.Request
	if err := c.unpack(ctx, msg.Header, msg.Data, &request); err != nil {
		return nil, err
	}
	response, err := src.Answer(ctx, request)
	if err != nil {
		return nil, err
	}
	return c.pack(ctx, msg.Reply, response)
}

// Ask is a target's [replicate.ConflictHandler.RequestMissing].
func (c *Channel) Ask(ctx context.Context, request replicate.Request) (response replicate.Response, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	msg, err := c.pack(ctx, answerSubject(c.name), request)
	if err != nil {
		return response, err
	}
	reply, err := c.js.Conn().RequestMsgWithContext(ctx, msg)
	if err != nil {
		return response, err
	}
	if text := reply.Header.Get(errorHeader); reply.Header.Get(tooLargeHeader) != "" {
		return response, fmt.Errorf("%w for the source: %s", replicate.ErrTooLarge, text)
	} else if text != "" {
		return response, fmt.Errorf("the source could not answer: %s", text)
	}
	err = c.unpack(ctx, reply.Header, reply.Data, &response)
	return response, err
}
