"""What each intrinsic, libdevice function and PTX instruction does, as instructions that both engines know."""
