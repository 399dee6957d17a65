"""Every decision about a request, given a clock and events. Nothing here does I/O or names an engine.

`router.Router` is the way in. docs/routing.md has the rules, and docs/architecture.md says who owns which state.
"""
