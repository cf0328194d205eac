package restore

import (
	"fmt"
	"strings"
	"testing"
)

func TestLackOfSpace(t *testing.T) {
	needs := map[string]int64{"/data": 10, "/space": 50}
	for _, test := range []struct {
		data, space, wal volume
		want             string
	}{
		{volume{1, 70}, volume{1, 70}, volume{1, 70}, "[]"},
		{volume{1, 20}, volume{2, 50}, volume{1, 20}, "[]"},
		{volume{1, 59}, volume{1, 59}, volume{2, 999}, "[/data has only"},
		{volume{1, 999}, volume{2, 49}, volume{3, 999}, "[/space has only"},
		{volume{1, 69}, volume{1, 69}, volume{1, 69}, "[there is only"},
	} {
		got := lackOfSpace([]string{"/data", "/space", "/wal"}, needs, 70, func(place string) (volume, error) {
			return map[string]volume{"/data": test.data, "/space": test.space, "/wal": test.wal}[place], nil
		})
		if !strings.HasPrefix(fmt.Sprint(got), test.want) {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}
