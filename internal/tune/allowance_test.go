package tune

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAPauseIsOffTheClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		ctx, clock, cancel := allow(t.Context(), time.Minute)
		defer cancel()
		for range 2 {
			time.Sleep(10 * time.Second)
			resume := clock.pause()
			time.Sleep(time.Hour)
			resume()
		}
		<-ctx.Done()
		if took := time.Since(began); took != 2*time.Hour+time.Minute {
			t.Errorf("it ended after %v", took)
		}
	})
}
