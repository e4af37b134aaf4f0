"""The mathematics of the activations and losses, as composite ops. The public functions check and then call these."""
