"""Why a request took as long as it did: the parts of its time, their causes, and a sentence on the main one."""
