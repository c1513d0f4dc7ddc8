"""What the policy needs to know about the disk. The runtime, the toolkit and the adapters all ask here."""
