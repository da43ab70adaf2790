// Package crashpoint lets tests kill the daemon between any two steps of a
// launch or a destroy. Without the build tag crashpoints it does nothing.
package crashpoint
