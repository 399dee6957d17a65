"""When the engines that the gateway runs itself start and stop, and what a start would cost."""
