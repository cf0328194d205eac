package tarfile

import (
	"fmt"
	"strings"
	"sync"
)

// OmitLooseLinks returns a [Tar.Omit] that excuses links at the top of the data directory,
// such as server.crt, which some tools store without what they lead to. It tells warn,
// which may be nil, once of each.
func OmitLooseLinks(warn func(string)) func(path, target string) bool {
	var told sync.Map
	return func(path, target string) bool {
		if strings.Contains(path, "/") || path == "base" || path == "global" || path == "PG_VERSION" || strings.HasPrefix(path, "pg_") && !strings.HasSuffix(path, ".conf") {
			return false
		}
		link := fmt.Sprintf("a link to %q", target)
		if target == path { // as WAL-G records every link
			link = "a link"
		}
		if _, again := told.LoadOrStore(path, true); !again && warn != nil {
			warn(fmt.Sprintf("the backup holds %q only as %s, which is not restored: make it again if the server needs it", path, link))
		}
		return true
	}
}
