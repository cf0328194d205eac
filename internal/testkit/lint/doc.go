// Package lint holds the repository's house rules, as tests.
package lint
