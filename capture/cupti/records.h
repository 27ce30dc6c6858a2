// The CUPTI records that are read. NVIDIA adds members at the end of a record, so a version that CUDA 12.0 already has
// serves for every later libcupti.
#pragma once

#include <cupti_activity.h>

typedef CUpti_ActivityKernel9 KernelRecord;
typedef CUpti_ActivityMemcpy5 CopyRecord;
typedef CUpti_ActivityMemcpyPtoP4 PeerCopyRecord;
typedef CUpti_ActivityMemset4 MemsetRecord;
typedef CUpti_ActivityAPI CallRecord;
typedef CUpti_ActivitySynchronization SyncRecord;
typedef CUpti_ActivityCudaEvent EventRecord;
typedef CUpti_ActivityMarker2 MarkerRecord;
typedef CUpti_ActivityMemory3 MemoryRecord;
typedef CUpti_ActivityDevice4 DeviceRecord;
typedef CUpti_ActivityContext ContextRecord;
typedef CUpti_ActivityExternalCorrelation ExternalRecord;

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
