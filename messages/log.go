package messages

// OutputDropped follows the count in the log's notice of output that could not be written, as on a full disk.
const OutputDropped = "bytes of output were dropped"
