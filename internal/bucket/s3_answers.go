package bucket

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/middleware"
)

// checkAnswers is needed as the SDK takes any success at its word, and proxies and other
// makers' servers do not all keep to the protocol.
func checkAnswers(o *s3.Options) {
	o.APIOptions = append(o.APIOptions, func(stack *middleware.Stack) error {
		return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("CheckAnswer", checkAnswer), middleware.After)
	})
}

func checkAnswer(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
	if list, ok := in.Parameters.(*s3.ListObjectsV2Input); ok {
		list.EncodingType = types.EncodingTypeUrl // or one key with a control character spoils the whole page's XML
	}
	out, metadata, err := next.HandleInitialize(ctx, in)
	if err != nil {
		return out, metadata, err
	}
	if page, ok := out.Result.(*s3.ListObjectsV2Output); ok {
		err = checkPage(page)
	} else if got, ok := out.Result.(*s3.GetObjectOutput); ok {
		asked, _ := in.Parameters.(*s3.GetObjectInput)
		if err = checkRange(asked, got); err != nil {
			got.Body.Close()
		}
	}
	return out, metadata, err
}

// checkPage keeps models that an answer merely leaves out from counting as deleted. It also decodes the keys.
func checkPage(page *s3.ListObjectsV2Output) error {
	if page.Name == nil && page.IsTruncated == nil && len(page.Contents) == 0 {
		return errNoListing
	}
	if aws.ToBool(page.IsTruncated) && aws.ToString(page.NextContinuationToken) == "" {
		return fatalError{errors.New("the store sent part of a listing, and no token for the rest; it must support ListObjectsV2")}
	}
	for i := range page.Contents {
		item := &page.Contents[i]
		if key, err := url.QueryUnescape(aws.ToString(item.Key)); page.EncodingType == types.EncodingTypeUrl && err == nil {
			item.Key = &key
		}
		if item.LastModified == nil {
			item.LastModified = new(time.Time) // the driver panics without one
		}
	}
	return nil
}

// checkRange finds what the checksum would not: wrong bytes that are the same at every read.
func checkRange(asked *s3.GetObjectInput, got *s3.GetObjectOutput) error {
	bare := func(etag *string) string { return strings.Trim(strings.TrimPrefix(aws.ToString(etag), "W/"), `"`) }
	if want, sent := bare(asked.IfMatch), bare(got.ETag); want != "" && sent != "" && want != sent {
		return &statusError{status: http.StatusPreconditionFailed}
	}
	if got.ContentRange == nil && !strings.HasPrefix(aws.ToString(asked.Range), "bytes=0-") {
		return errNoRange
	}
	return nil
}
