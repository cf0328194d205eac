// Package afterlife tests that a server carries on after pgahead as it does
// after its own recovery.
//
// A seed gives a plan, and the plan a scene: a directory of stopped clusters and
// archives, of which one cluster, the subject, needs recovery. The scene then
// lives twice at the same path, first recovered by the server alone and then by
// pgahead. Each life notes what an operator would see, and the notes must agree.
package afterlife
