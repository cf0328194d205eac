package restore

import "testing"

func TestTargetForAPromotedCluster(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		ours := restored(t, s.base, from(s.archive))
		request := []string{promote, "--target-name=d"}
		recoverIt(t, ours, request...)
		if got := recoverIt(t, ours, request...); got.Ending != "nothing_to_do" {
			t.Errorf("%+v", got)
		}
		for _, other := range [][]string{
			{"--target-name=b"}, {"--target-name=h"}, {"--target-time", s.at["h"].time}, {"--target-immediate"},
			{"--target-name=d", "--target-timeline=7"},
		} {
			refuses(t, ours, append(other, promote)...)
		}
		serves(t, ours, upTo("d"))
		ours.Crash()
		refuses(t, ours.Copy(), promote, "--target-name=h") // a copy has no stale lock to remove
	})
}

func TestTargetAfterTheLastCommit(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		eachEnding(t, "stored by a run", func(t *testing.T, ending string) {
			ours := restored(t, s.base, from(s.archive))
			fails(t, ours, "target_not_reached", ending, "--target-time=2999-01-01")
			says(t, fails(t, ours, "target_not_reached", ending), "postgresql.auto.conf", "--target-none")
			recoverIt(t, ours, ending, "--target-none")
			serves(t, ours, upTo("j"))
		})
		parallel(t, "in postgresql.conf", func(t *testing.T) {
			ours := restored(t, s.base, from(s.archive), "recovery_target_time=2999-01-01")
			says(t, fails(t, ours, "target_not_reached"), ours.Path("postgresql.conf"), "--target-none")
			recoverIt(t, ours, "--target-none")
			serves(t, ours, upTo("j"))
		})
	})
}

func TestTargetThatReplayHasPassed(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		ours := restored(t, s.base, from(s.archive))
		recoverIt(t, ours)
		for _, target := range []string{"--target-lsn=" + s.at["b"].lsn, "--target-time=" + s.at["b"].time} {
			matches(t, fails(t, ours, "target_passed", target, promote), "(?i)restore the backup again")
		}
		// A request that was turned down does not bind the server.
		serves(t, ours, upTo("j"))
	})
}

func TestSubtransactionAsTheTarget(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		ours := restored(t, s.base, from(s.archive))
		out := fails(t, ours, ".*", promote, "--target-xid", s.at["f"].xid, "--memory=1MB")
		matches(t, out, `\b`+s.parent+`\b`)
		omits(t, out, "more WAL")
		recoverIt(t, ours, promote, "--target-xid", s.parent, "--target-inclusive=false")
		serves(t, ours, upTo("e"))
	})
}
