cmake_minimum_required(VERSION 3.16)
project(composition_interfaces)
include(../interfaces.cmake)
