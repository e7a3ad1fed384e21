"""MNI space: the template, the registration to it, and the cortical parcels that it gives."""
