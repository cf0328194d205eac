package tune

import "errors"

func tryRings(int) error { return errors.New("it exists only on Linux") }
