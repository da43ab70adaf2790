package berthv1

// LoneDockerfile is a name for a build's Dockerfile that keeps it out of the
// files which COPY sees.
const LoneDockerfile = ".berth-dockerfile"
