"""Plant faults in real trainers, and see whether an audit names them."""
