# make gpu-check [DEVICE=cpu] [OUT=folder]
.PHONY: gpu-check
gpu-check:
	./gpu-check $(if $(DEVICE),--device $(DEVICE)) $(if $(OUT),-o '$(OUT)')
