package scan

import "github.com/pgahead/pgahead/internal/pg/catalog"

// Catalogs reads the cluster's system catalogs, until Close.
func (c *Cluster) Catalogs() catalog.Source { return c.catalogs() }
