package walsource

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestDoubt(t *testing.T) {
	const http = `echo "$(date '+%%a %%b %%e %%T.%%N') get[$$] {\"code\":$1,\"id\":\"r$$x\"} %f to %p in 1.$$s" >&2; exit 1`
	for what, c := range map[string]struct{ absent, broken, shows string }{
		"status":       {`exit 1`, `exit 103`, "status 103"},
		"words":        {`echo no %f; exit 1`, `echo token expired; exit 1`, "token expired"},
		"silence":      {`echo no %f; exit 1`, `exit 1`, "status 1;"},
		"HTTP":         {`set 404; ` + http, `set 403; ` + http, `"code":403`},
		"status 0":     {`cat archive/%f | cat >%p`, `cat archive | cat >%p`, "Is a directory"},
		"daemon":       {`sleep 3 & echo none; exit 1`, `sleep 3 & echo denied; exit 1`, "printing: denied"},
		"not parallel": {`mkdir lock || exit 9; sleep 0.02; rmdir lock; exit 1`, `exit 9`, "status 9"},
	} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			dir := dataDir(t, 1)
			src := openCommandIn(t, dir, fmt.Sprintf(`[ -e archive/%%f ] && exec cp archive/%%f %%p; if [ -e broken ]; then %s; else %s; fi`, c.broken, c.absent), Options{})
			_, err := src.ReadFile(t.Context(), "00000002.history")
			if !isAbsent(err) || src.Delivered() {
				t.Fatal(err)
			}
			wantWhole(t, src, 1)
			wantAbsent(t, src, 2)
			for _, file := range []string{name(1), name(2), "00000002.history"} {
				must(t, src.Doubt(t.Context(), file))
			}
			if !src.Delivered() || src.Miss(name(1)) != "" || !strings.Contains(src.Miss(name(2)), "cp archive/"+name(2)) {
				t.Errorf("the miss was %q", src.Miss(name(2)))
			}
			put(t, dir, "broken", nil)
			wantAbsent(t, src, 2)
			if err := src.Doubt(t.Context(), name(2)); err == nil || !strings.Contains(err.Error(), c.shows) || !strings.Contains(err.Error(), "for an absent file, ") {
				t.Errorf("the doubt was %v", err)
			}
		})
	}
}

// A source that goes down for good must never teach its failure as "absent".
func TestDoubtWheneverTheSourceGoesDown(t *testing.T) {
	for _, program := range []string{"cp", "mv"} {
		for calls := range 9 {
			t.Run(fmt.Sprint(program, calls), func(t *testing.T) {
				t.Parallel()
				dir := dataDir(t, upTo(5)...)
				command := fmt.Sprintf(`echo >>log; [ $(wc -l <log) -le %d ] || { echo token expired; exit 1; }; %s archive/%%f %%p`, calls, program)
				for run := range 2 {
					src := commandIn(t, dir, command, Options{Fetches: 1})
					n := 1
					for ; ; n++ {
						if _, _, err := read(t, src, n); err != nil {
							break
						}
					}
					if src.Delivered() && src.Doubt(t.Context(), name(n)) == nil {
						t.Errorf("run %d takes segment %d for absent", run, n)
					}
					finish(t, src)
				}
			})
		}
	}
}

func TestALessonFromASourceThatWasDown(t *testing.T) {
	for _, program := range []string{"cp", "mv"} {
		dir := dataDir(t, 1, 2)
		put(t, dir, "down", nil)
		src := openCommandIn(t, dir, `[ -e down ] && { echo no route; exit 1; }; `+program+` archive/%f %p`, Options{})
		wantAbsent(t, src, 1)
		must(t, os.Remove(dir+"/down"))
		wantWhole(t, src, 1)
		wantWhole(t, src, 2)
		wantAbsent(t, src, 3)
		must(t, src.Doubt(t.Context(), name(3)))
		put(t, dir, "down", nil)
		if wantAbsent(t, src, 3); src.Doubt(t.Context(), name(3)) == nil {
			t.Errorf("%s: the first failure still passes for an absence", program)
		}
	}
}

func TestAnOutageWhileTheLessonIsChecked(t *testing.T) {
	dir := dataDir(t, upTo(4)...)
	src := openCommandIn(t, dir, `[ -e down ] && { echo no route; exit 1; }; cp archive/%f %p || exit; [ -e once ] || touch once down`, Options{Fetches: 1})
	wantWhole(t, src, 1)
	must(t, os.Remove(dir+"/down"))
	for _, n := range upTo(4) {
		wantWhole(t, src, n)
	}
	wantAbsent(t, src, 5)
	must(t, src.Doubt(t.Context(), name(5)))
}

func TestAnArchiveThatVanishes(t *testing.T) {
	dir := dataDir(t, 1, 2)
	put(t, dir, "recovery.signal", nil)
	src := commandIn(t, dir, "cp archive/%f %p", Options{})
	wantWhole(t, src, 1)
	wantWhole(t, src, 2)
	must(t, os.Rename(dir+"/archive", dir+"/unmounted"))
	if wantAbsent(t, src, 3); src.Doubt(t.Context(), name(3)) == nil {
		t.Error("there was no doubt")
	}
	finish(t, src)
	wantKept(t, dir, 1, 2)
	next := commandIn(t, dir, "cp archive/%f %p", Options{})
	if wantAbsent(t, next, 2); next.Delivered() {
		t.Error("the next run takes the files for consumed")
	}
}
