#include "cupti/binding.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>

static const char *const LIBRARY_NAMES[] = {"libcupti.so.13", "libcupti.so.12"};

// `folder` is empty, for the loader's own search, or ends in a slash.
static void *open_in(const char *folder, int flags) {
    void *library = NULL;
    for (size_t i = 0; i < COUNT_OF(LIBRARY_NAMES) && !library; i++) {
        char path[PATH_MAX + 32];
        snprintf(path, sizeof path, "%s%s", folder, LIBRARY_NAMES[i]);
        library = dlopen(path, RTLD_LAZY | flags);
    }
    return library;
}

static void *open_beside_self(void) {
    Dl_info self;
    const char *slash = dladdr(LIBRARY_NAMES, &self) ? strrchr(self.dli_fname, '/') : NULL;
    if (!slash)
        return NULL;
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s/", (int)(slash - self.dli_fname), self.dli_fname);
    return open_in(folder, 0);
}

const char *binding_load(Cupti *cupti) {
    // Two copies in one process would compete for the driver's hooks.
    void *library = open_in("", RTLD_NOLOAD);
    library = library ? library : open_beside_self();
    library = library ? library : open_in(CUPTI_FOLDER "/", 0);
    library = library ? library : open_in("", 0);
    if (!library)
        return "libcupti.so.13 or libcupti.so.12 was not found; add its folder (in the CUDA toolkit, "
               "extras/CUPTI/lib64) to LD_LIBRARY_PATH";
#define BIND(name) cupti->name = (__typeof__(cupti->name))dlsym(library, "cupti" #name);
    CUPTI_FUNCTIONS(BIND)
    BIND(ActivityEnableRuntimeApi)
    BIND(ActivityEnableDriverApi)
    // Unlike cuptiNvtxInitialize2, this initialises CUPTI first; without that, a range before CUDA's start crashes.
    cupti->attach_nvtx = (__typeof__(cupti->attach_nvtx))dlsym(library, "InitializeInjectionNvtx2");
#define IS_MISSING(name) !cupti->name ||
    if (CUPTI_FUNCTIONS(IS_MISSING) 0)
        return "this libcupti lacks functions that those of CUDA 12 and 13 have; put one of those on LD_LIBRARY_PATH";
    void *cxx = dlopen("libstdc++.so.6", RTLD_LAZY);
    cupti->demangle = cxx ? (__typeof__(cupti->demangle))dlsym(cxx, "__cxa_demangle") : NULL;
    return NULL;
}

const char *binding_check_driver(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    __typeof__(cuInit) *initialise = driver ? (__typeof__(cuInit) *)dlsym(driver, "cuInit") : NULL;
    CUresult result = initialise ? initialise(0) : CUDA_ERROR_STUB_LIBRARY;
    if (result == CUDA_ERROR_STUB_LIBRARY)
        return "no NVIDIA driver was found (libcuda.so.1); record on a machine with a GPU, or with --mode cpu or "
               "--mode shapes";
    if (result != CUDA_SUCCESS)
        return "the NVIDIA driver has no GPU that this process can use; check nvidia-smi and CUDA_VISIBLE_DEVICES, or "
               "record with --mode cpu or --mode shapes";
    return NULL;
}
