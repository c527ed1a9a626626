/* x86-64's side of base/abi.h. */
#pragma once

#define RED_ZONE_SIZE 128
