// Package sim holds the seeded simulation, which is all tests. It drives the
// real lifecycle, scheduler and recovery against a model of the disk, the
// kernel and the engine, and checks the invariants after every move.
//
// BERTH_SCHEDULES sets how many schedules run, and BERTH_SEED replays one.
package sim
