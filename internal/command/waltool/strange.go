package waltool

// reportStrange names the files in an unknown form that reading did not come
// upon, unless only a part of the WAL was asked for.
func (v *verifier) reportStrange() {
	if o := v.opt; o.Timeline != 0 || o.Start != 0 || o.End != 0 || o.Follow {
		return
	}
	for _, f := range v.strange {
		if f.IsSegment() && !v.unusable[f.Name] {
			_, start, _ := v.size.ParseName(f.Name)
			v.report("damage", f.Path, start, "it "+f.NotUnderstood().Problem)
		}
	}
}
